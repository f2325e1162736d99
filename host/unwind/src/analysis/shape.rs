//! The layout of a frame at one instruction.

use rustc_hash::FxHashMap;

use crate::Arch;
use crate::rule::{Answer, MAX_PRESERVED, Place, Rule};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Ordinary,
    /// Between the `clone` system call and the branch that parts parent from child.
    Cloning,
    /// Code that a process or a thread starts in.
    Origin,
}

/// Offsets are from the stack pointer at the function's entry, so they are negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub sp: Option<i32>,
    /// A preserved register that points into the frame.
    pub anchor: Option<(u8, i32)>,
    /// With neither: how far above sp a pointer into the frame is stored, and its offset.
    pub stored_sp: Option<(i32, i32)>,
    /// Or else: a register that holds the padding which aligns the frame, and the offset of sp plus that.
    pub padding: Option<(u8, i32)>,
    /// The frame has grown at run time, so the anchor is to be trusted over `sp`.
    pub dynamic: bool,
    pub role: Role,
    pub return_address: Place,
    pub preserved: [Place; MAX_PRESERVED],
}

/// How a path fits an instruction that another path has reached.
#[derive(PartialEq, Eq)]
pub(super) enum Fit {
    Same,
    /// Only the anchors agree: one path has been through `alloca`.
    Grown,
    Conflict,
}

impl Shape {
    /// As at a function's entry, or at a tail call.
    pub fn is_empty(&self, arch: Arch) -> bool {
        self.sp == Some(0) && self.return_address == Place::Register(arch.lr())
    }

    pub fn fit(&self, arriving: &Self) -> Fit {
        let same_anchor = self.anchor.is_some() && self.anchor == arriving.anchor;
        let same_sp = self.sp == arriving.sp;
        if self.role == Role::Origin || arriving.role == Role::Origin {
            if self.role == arriving.role { Fit::Same } else { Fit::Conflict }
        } else if same_anchor && !self.dynamic && (arriving.dynamic || !same_sp) {
            Fit::Grown
        } else if same_anchor || same_sp {
            Fit::Same
        } else {
            Fit::Conflict
        }
    }

    pub fn answer(&self, arch: Arch) -> Option<Answer> {
        if self.role == Role::Origin {
            return Some(Answer::Origin);
        }
        let sp = self.sp.map(|offset| (arch.sp(), offset));
        let held = if self.dynamic { self.anchor.or(sp) } else { sp };
        let (base, base_slot, offset, padding) = match (held, self.stored_sp, self.padding) {
            (Some((base, offset)), ..) => (base, None, offset, None),
            (None, Some((slot, offset)), _) => (arch.sp(), Some(slot), offset, None),
            (None, None, padding) => (arch.sp(), None, padding?.1, Some(padding?.0)),
        };
        let Self { return_address, preserved, .. } = *self;
        let rule =
            Rule { base, base_slot, offset: offset.checked_neg()?, return_address, preserved };
        match self.role {
            _ if return_address == Place::Lost => None,
            Role::Cloning => Some(Answer::CallerUnlessNewThread(rule)),
            _ => Some(padding.map_or(Answer::Caller(rule), |it| Answer::Padded(rule, it))),
        }
    }
}

/// Gives each distinct shape a number. A module has a few thousand.
#[derive(Default)]
pub(super) struct Shapes {
    pub all: Vec<Shape>,
    numbers: FxHashMap<Shape, u32>,
}

impl Shapes {
    pub fn number(&mut self, shape: Shape) -> u32 {
        *self.numbers.entry(shape).or_insert_with(|| {
            self.all.push(shape);
            self.all.len() as u32 - 1
        })
    }
}

impl std::ops::Index<u32> for Shapes {
    type Output = Shape;

    fn index(&self, number: u32) -> &Shape {
        &self.all[number as usize]
    }
}
