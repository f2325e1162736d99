//! Samples as lists of frames with addresses and lines, for the viewers that keep those.

use std::borrow::Cow;

use stackwire_profile::{LocationId, ModuleId, Profile};

use crate::query::frames::{function_name, marker};
use crate::query::selection::{Owner, Weighted};
use crate::query::tree::Kind;

/// A machine frame, or a label such as `[incomplete: truncated]`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Site {
    Code(LocationId),
    Label(String),
}

/// A function at a site.
pub struct Call<'a> {
    pub name: Cow<'a, str>,
    pub kind: Kind,
    pub module: Option<ModuleId>,
    pub address: u64,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
}

/// A sample's sites, from its root.
pub fn sites(profile: &Profile, weighted: &Weighted) -> Vec<Site> {
    let (stacks, sample, owner) = (&profile.stacks, &weighted.sample, weighted.owner());
    let state = weighted.state.map(|state| Site::Label(format!("[{}]", state.name())));
    let code = stacks.walk(sample.kernel_stack).chain(stacks.walk(sample.user_stack));
    let interrupt = (!matches!(owner, Owner::Thread(_))).then(|| owner.name(profile).into());
    let labels = marker(sample).into_iter().chain(interrupt).map(Site::Label);
    let mut sites: Vec<_> = state.into_iter().chain(code.map(Site::Code)).chain(labels).collect();
    sites.reverse();
    sites
}

impl Site {
    /// The outermost function first, then those inlined into it.
    pub fn calls<'a>(&self, profile: &'a Profile) -> Vec<Call<'a>> {
        match self {
            Self::Label(name) => {
                let (name, kind) = (name.clone().into(), Kind::Marker);
                vec![Call { name, kind, module: None, address: 0, file: None, line: None }]
            }
            Self::Code(location) => {
                let calls = profile.stacks.frames_at(*location).rev().map(|frame| Call {
                    name: function_name(&frame),
                    kind: if frame.module.kernel { Kind::Kernel } else { Kind::User },
                    module: Some(frame.location.module),
                    address: frame.location.address,
                    file: frame.symbol.file.as_deref(),
                    line: frame.symbol.line,
                });
                calls.collect()
            }
        }
    }
}
