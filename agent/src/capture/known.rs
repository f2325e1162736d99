//! What processes have mapped and what their threads are called, as the notes that would say so.

use stackwire_protocol::record::{Mapping, Note, NoteKind};

#[derive(Default)]
pub struct Known {
    /// Each with whether the host has it.
    notes: Vec<(Note, bool)>,
}

impl Known {
    pub fn apply(&mut self, note: Note, is_sent: bool) {
        match note.kind {
            NoteKind::Map(ref new) => self.remove(&|kind| {
                matches!(kind, NoteKind::Map(old) if old.pid == new.pid
                    && new.start <= old.start && old.start - new.start + old.len <= new.len)
            }),
            NoteKind::Comm { pid, tid, exec, .. } => self.remove(&|kind| match kind {
                NoteKind::Comm { tid: old, .. } => *old == tid,
                NoteKind::Map(map) => exec && map.pid == pid,
                _ => false,
            }),
            NoteKind::Fork { pid, tid, parent_pid, parent_tid } => {
                for index in 0..self.notes.len() {
                    let kind = match &self.notes[index].0.kind {
                        NoteKind::Map(map) if map.pid == parent_pid && pid != parent_pid => {
                            NoteKind::Map(Mapping { pid, ..map.clone() })
                        }
                        NoteKind::Comm { tid: parent, name, .. } if *parent == parent_tid => {
                            NoteKind::Comm { pid, tid, name: name.clone(), exec: false }
                        }
                        _ => continue,
                    };
                    self.notes.push((Note { time: note.time, kind }, is_sent));
                }
                return;
            }
            NoteKind::Exit { pid, tid } => return self.exit(pid, tid),
            _ if is_sent => return,
            NoteKind::Clock { .. } => {
                // The reading that dates the start comes before `Begin`, and stays.
                let mut later = self.notes.iter().rev().map(|(note, _)| &note.kind);
                let is_clock = |kind: &NoteKind| matches!(kind, NoteKind::Clock { .. });
                if let Some(back) =
                    later.position(|kind| is_clock(kind) || *kind == NoteKind::Begin)
                    && is_clock(&self.notes[self.notes.len() - 1 - back].0.kind)
                {
                    self.notes.remove(self.notes.len() - 1 - back);
                }
            }
            NoteKind::Lost { .. } | NoteKind::Throttled | NoteKind::Round => return,
            _ => {}
        }
        self.notes.push((note, is_sent));
    }

    fn exit(&mut self, pid: u32, tid: u32) {
        self.remove(&|kind| matches!(kind, NoteKind::Comm { tid: old, .. } if *old == tid));
        let is_thread =
            |kind: &NoteKind| matches!(kind, NoteKind::Comm { pid: of, .. } if *of == pid);
        if !self.notes.iter().any(|(note, _)| is_thread(&note.kind)) {
            self.remove(&|kind| matches!(kind, NoteKind::Map(map) if map.pid == pid));
        }
    }

    fn remove(&mut self, is_obsolete: &dyn Fn(&NoteKind) -> bool) {
        self.notes.retain(|(note, _)| !is_obsolete(&note.kind));
    }

    /// Hands over what the host does not have yet.
    pub fn catch_up(&mut self, send: &mut dyn FnMut(&Note)) {
        for (note, is_sent) in &mut self.notes {
            if !std::mem::replace(is_sent, true) {
                send(note);
            }
        }
        self.remove(&|kind| !matches!(kind, NoteKind::Map(_) | NoteKind::Comm { .. }));
    }

    /// The latest executable mapping that covers an address.
    pub fn mapping(&self, pid: u32, address: u64) -> Option<&Mapping> {
        self.notes.iter().rev().find_map(|(note, _)| match &note.kind {
            NoteKind::Map(map) if map.pid == pid && address.wrapping_sub(map.start) < map.len => {
                Some(map)
            }
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_keeps_the_mappings_of_a_parent_that_has_exited() {
        let map = Mapping { pid: 1, start: 8, len: 8, offset: 0, path: <_>::default(), file: None };
        let mut known = Known::default();
        for kind in [
            NoteKind::Comm { pid: 1, tid: 1, name: <_>::default(), exec: true },
            NoteKind::Map(map),
            NoteKind::Fork { pid: 2, tid: 2, parent_pid: 1, parent_tid: 1 },
            NoteKind::Exit { pid: 1, tid: 1 },
        ] {
            known.apply(Note { time: 1, kind }, false);
        }
        assert!(known.mapping(1, 9).is_none() && known.mapping(2, 9).is_some());
        let mut sent = 0;
        (0..2).for_each(|_| known.catch_up(&mut |_| sent += 1));
        assert_eq!(sent, 2);
    }
}
