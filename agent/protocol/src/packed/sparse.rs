//! A dump's words that are worth sending. Only the blocks that have changed are looked at again.

use stackwire_stream::codec::{BLOCK, Compare};
use stackwire_stream::record::UserState;

use super::model::{Word, top_of};
use crate::lean::Sieve;

/// What a thread is expected to take: a usual dump, and its words.
const THREAD_BYTES: usize = 64 << 10;

#[derive(Clone, Default)]
struct Thread {
    /// The dump's top, its width, and the version of the sieve.
    made_for: (u64, bool, u64),
    /// The last dump, placed so that its top is the end of this.
    raw: Vec<u8>,
    /// The depths of its start and of its end.
    depths: (usize, usize),
    /// Its words, from the bottom up.
    words: Vec<Word>,
}

pub struct SparseStacks {
    /// Threads share these by their ids.
    threads: Vec<Thread>,
    compare: Compare,
}

impl SparseStacks {
    pub fn new(history_bytes: usize, compare: Compare) -> Self {
        Self {
            threads: vec![Thread::default(); (history_bytes / THREAD_BYTES).clamp(1, 64)],
            compare,
        }
    }

    /// Fills `out` with the words that pass `sieve` and are not zero, from the top down.
    pub fn words(
        &mut self,
        tid: u32,
        user: &UserState,
        sieve: Option<&Sieve>,
        out: &mut Vec<Word>,
    ) {
        let (place, stack) = (tid as usize % self.threads.len(), user.stack);
        let (thread, len) = (&mut self.threads[place], stack.len());
        let depth = top_of(user).wrapping_sub(user.sp) as usize;
        let made_for = (top_of(user), user.wide, sieve.map_or(0, Sieve::version));
        if std::mem::replace(&mut thread.made_for, made_for) != made_for || thread.raw.len() < depth
        {
            thread.raw.resize(thread.raw.len().max(depth.next_multiple_of(4096)), 0);
            thread.depths = (0, 0);
        }
        // The part of this dump that the last one covered, if its words lay in the same places.
        let width = if user.wide { 8 } else { 4 };
        let is_aligned = depth.abs_diff(thread.depths.0).is_multiple_of(width);
        let known =
            depth.saturating_sub(thread.depths.0)..len.min(depth.saturating_sub(thread.depths.1));
        let start = thread.raw.len() - depth;
        let (raw, mut old, mut at) = (&mut thread.raw[start..], &thread.words[..], 0);
        out.clear();
        while at < len {
            if is_aligned && known.contains(&at) {
                let below = |words: &[Word], at| {
                    words.partition_point(|word| word.depth as usize > depth - at)
                };
                old = &old[below(old, at)..];
                at += (self.compare)(&raw[at..known.end], &stack[at..known.end]);
                out.extend_from_slice(&old[..below(old, at)]);
            }
            let end = len.min(at + BLOCK);
            raw[at..end].copy_from_slice(&stack[at..end]);
            while at < end {
                let value = match stack[at..].first_chunk().filter(|_| user.wide) {
                    Some(wide) => u64::from_le_bytes(*wide),
                    None => {
                        stack[at..].first_chunk().map_or(0, |word| u32::from_le_bytes(*word).into())
                    }
                };
                let address = user.sp.wrapping_add(at as u64);
                let value = sieve.map_or(value, |sieve| sieve.keep(value, address));
                if value != 0 {
                    out.push(Word { depth: (depth - at) as u32, value });
                }
                at += width;
            }
        }
        thread.depths = (depth, depth - len);
        thread.words.clone_from(out);
        out.reverse();
    }
}
