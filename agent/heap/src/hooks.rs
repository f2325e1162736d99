//! The functions that the program calls in place of its C library's.
#![allow(unsafe_code)]

use crate::arch::Frame;
use crate::next::Next;
use crate::sampler::{self, Thread};
use crate::system;

const MAP_ANONYMOUS: usize = 0x20;
const MAP_FAILED: usize = usize::MAX;

/// An entry point saves the registers that the caller's stack needs, and hands them to its body.
/// That gets the call, and gives its result. A sample is of the first instruction of `$exported`.
macro_rules! hook {
    ($(#[$export:meta])? $name:ident, $exported:path, $body:expr) => {
        pub mod $name {
            use super::*;

            pub static NEXT: Next = Next::named(stringify!($name));

            #[unsafe(naked)]
            $(#[$export])?
            pub extern "C" fn $name(first_argument: usize) -> usize {
                entry!(body)
            }

            extern "C" fn body(frame: &Frame) -> usize {
                let body: fn(Call) -> usize = $body;
                body(Call { frame, next: &NEXT, entry: $exported as *const () as usize })
            }
        }
    };
}

macro_rules! exported_hooks {
    ($($name:ident: $body:expr,)*) => {$(hook!(#[unsafe(no_mangle)] $name, $name, $body);)*};
}

hook!(malloc, crate::shortcuts::malloc, |call| call.allocate(call.argument(0)));
hook!(free, crate::shortcuts::free, |call| {
    sampler::release(call.argument(0));
    call.pass_on()
});

exported_hooks! {
    valloc: |call| call.allocate(call.argument(0)),
    pvalloc: |call| call.allocate(call.argument(0)),
    calloc: |call| call.allocate(call.argument(0).wrapping_mul(call.argument(1))),
    memalign: |call| call.allocate(call.argument(1)),
    aligned_alloc: |call| call.allocate(call.argument(1)),
    posix_memalign: |call| call.allocate_through_pointer(),
    // The release is told first, since another thread may get that address at once.
    realloc: |call| {
        sampler::release(call.argument(0));
        call.allocate(call.argument(1))
    },
    mmap: |call| call.map(),
    mmap64: |call| call.map(),
    munmap: |call| {
        sampler::unmap(call.argument(0), call.argument(1));
        call.next.call(call.frame.arguments)
    },
    mremap: |call| {
        sampler::unmap(call.argument(0), call.argument(1));
        call.record_mapping(call.argument(2))
    },
    prctl: |call| call.control(),
    __prctl_time64: |call| call.control(),
}

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub frame: &'a Frame,
    pub entry: usize,
    next: &'static Next,
}

impl Call<'_> {
    #[inline(always)]
    fn argument(self, index: usize) -> usize {
        self.frame.arguments[index]
    }

    /// What an allocator asks of another on the way is not the program's.
    #[inline(always)]
    fn pass_on(self) -> usize {
        let thread = Thread::current();
        let was_inside = thread.is_inside.replace(true);
        let result = self.next.call_with([0, 1, 2].map(|index| self.argument(index)));
        thread.is_inside.set(was_inside);
        result
    }

    #[inline(always)]
    fn allocate(self, size: usize) -> usize {
        let block = self.pass_on();
        if block != 0 {
            sampler::count(self, block, size);
        }
        block
    }

    fn allocate_through_pointer(self) -> usize {
        let error = self.pass_on();
        if error as i32 == 0 {
            // SAFETY: the real function has just written there.
            sampler::count(self, unsafe { *(self.argument(0) as *const usize) }, self.argument(2));
        }
        error
    }

    fn control(self) -> usize {
        system::notice_prctl(self.argument(0) as u32);
        self.next.call(self.frame.arguments)
    }

    /// Address space that is only reserved holds no memory.
    fn map(self) -> usize {
        match self.argument(3) & MAP_ANONYMOUS != 0 && self.argument(2) as u32 != 0 {
            true => self.record_mapping(self.argument(1)),
            false => self.next.call(self.frame.arguments),
        }
    }

    fn record_mapping(self, size: usize) -> usize {
        let address = self.next.call(self.frame.arguments);
        if address != MAP_FAILED {
            sampler::map(self, address, size);
        }
        address
    }
}
