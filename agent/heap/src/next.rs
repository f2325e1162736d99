//! Finding the function that ours stands in for. `dlsym` allocates, and older C libraries lack it.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char};
use core::mem::transmute;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;

#[repr(C)]
struct Object {
    base: usize,
    name: *const c_char,
    segments: *const Segment,
    count: u16,
}

#[repr(C)]
struct Segment {
    kind: u32,
    #[cfg(target_pointer_width = "64")]
    flags: u32,
    offset: usize,
    address: usize,
    physical_address_and_file_size: [usize; 2],
    size: usize,
    #[cfg(target_pointer_width = "32")]
    flags: u32,
    alignment: usize,
}

#[repr(C)]
struct Symbol {
    name: u32,
    #[cfg(target_pointer_width = "32")]
    value_and_size: [usize; 2],
    kind_and_visibility: u16,
    section: u16,
    #[cfg(target_pointer_width = "64")]
    value_and_size: [usize; 2],
}

struct Search {
    next: &'static Next,
    has_passed_us: bool,
}

unsafe extern "C" {
    #[expect(improper_ctypes, reason = "it only hands the search back to us")]
    fn dl_iterate_phdr(
        visit: extern "C" fn(&Object, usize, &mut Search) -> i32,
        search: *mut Search,
    ) -> i32;
}

pub struct Next {
    name: &'static str,
    address: AtomicUsize,
    /// The same, if it is the C library's.
    address_in_c_library: AtomicUsize,
}

impl Next {
    pub const fn named(name: &'static str) -> Self {
        Self { name, address: AtomicUsize::new(0), address_in_c_library: AtomicUsize::new(0) }
    }

    /// Another allocator gets its memory through our `mmap`, which must then know who is calling.
    #[inline(always)]
    pub fn in_c_library(&self) -> Option<extern "C" fn(usize) -> usize> {
        // SAFETY: it is null, or as in `call_with`.
        unsafe { transmute(self.address_in_c_library.load(Relaxed)) }
    }

    #[inline(always)]
    fn address(&'static self) -> usize {
        match self.address.load(Relaxed) {
            0 => self.find(),
            address => address,
        }
    }

    pub fn is_found(&self) -> bool {
        self.address.load(Relaxed) != 0
    }

    #[cold]
    pub fn find(&'static self) -> usize {
        extern "C" fn visit(object: &Object, _: usize, search: &mut Search) -> i32 {
            if !search.has_passed_us {
                search.has_passed_us = object.holds(core::ptr::from_ref(search.next).addr());
                return 0;
            }
            // SAFETY: the loader has checked these tables, and keeps them mapped during the visit.
            let Some(address) = (unsafe { object.function(search.next.name) }) else { return 0 };
            search.next.address.store(address, Relaxed);
            if object.holds(dl_iterate_phdr as *const () as usize) {
                search.next.address_in_c_library.store(address, Relaxed);
            }
            1
        }
        // SAFETY: it hands `visit` each object, and our pointer.
        unsafe { dl_iterate_phdr(visit, &mut Search { next: self, has_passed_us: false }) };
        self.address.load(Relaxed)
    }

    #[inline(always)]
    pub fn call_with(&'static self, [a, b, c]: [usize; 3]) -> usize {
        type Function = extern "C" fn(usize, usize, usize) -> usize;
        // SAFETY: a program that calls it was linked against it. Spare arguments do no harm.
        (unsafe { transmute::<usize, Function>(self.address()) })(a, b, c)
    }

    /// With all that may be arguments, in the same places.
    pub fn call<const N: usize>(&'static self, arguments: [usize; N]) -> usize {
        type Word = usize;
        type Function = extern "C" fn(Word, Word, Word, Word, Word, Word, Word, Word) -> Word;
        let [a, b, c, d, e, f, g, h] =
            core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        // SAFETY: as in `call_with`.
        (unsafe { transmute::<usize, Function>(self.address()) })(a, b, c, d, e, f, g, h)
    }
}

impl Object {
    fn segments(&self, kind: u32) -> impl Iterator<Item = (usize, usize)> {
        // SAFETY: the loader says that there are so many.
        let all = unsafe { core::slice::from_raw_parts(self.segments, self.count.into()) };
        all.iter().filter(move |it| it.kind == kind).map(|it| (self.base + it.address, it.size))
    }

    fn holds(&self, address: usize) -> bool {
        self.segments(PT_LOAD).any(|(start, size)| address.wrapping_sub(start) < size)
    }

    /// # Safety
    /// Its dynamic section must be sound.
    unsafe fn table<T>(&self, tag: usize) -> Option<*const T> {
        let entries = self.segments(PT_DYNAMIC).next()?.0 as *const [usize; 2];
        // SAFETY: the caller's promise. The last entry has the tag 0.
        let entries = (0..).map(|index| unsafe { *entries.add(index) });
        let [_, address] = entries.take_while(|it| it[0] != 0).find(|it| it[0] == tag)?;
        // glibc has added the base already, and musl has not.
        Some(if self.holds(address) { address } else { self.base.wrapping_add(address) } as _)
    }

    /// # Safety
    /// Its dynamic section and the tables that it names must be sound.
    unsafe fn function(&self, name: &str) -> Option<usize> {
        // SAFETY: the caller's promise.
        unsafe {
            let (symbols, names) = (self.table::<Symbol>(DT_SYMTAB)?, self.table(DT_STRTAB)?);
            let defines = |index: usize| {
                let symbol = &*symbols.add(index);
                let own = CStr::from_ptr(<*const c_char>::add(names, symbol.name as usize));
                let is_it = symbol.section != 0 && own.to_bytes() == name.as_bytes();
                is_it.then(|| self.base + symbol.value_and_size[0])
            };
            let Some(table) = self.table::<u32>(DT_GNU_HASH) else {
                return (0..*self.table::<u32>(DT_HASH)?.add(1) as usize).find_map(defines);
            };
            let [count, first, filter_words] = *table.cast::<[u32; 3]>();
            let buckets = table.add(4).cast::<usize>().add(filter_words as usize).cast::<u32>();
            let hash = name.bytes().fold(5381u32, |h, c| h.wrapping_mul(33).wrapping_add(c.into()));
            let mut index = *buckets.add(hash.checked_rem(count)? as usize);
            loop {
                let link = *buckets.add((count + index.checked_sub(first)?) as usize);
                match defines(index as usize).filter(|_| index != 0) {
                    None if link & 1 == 0 => index += 1,
                    found => return found,
                }
            }
        }
    }
}
