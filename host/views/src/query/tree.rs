//! A series, summed by call path: root, thread name, marker, user frames, kernel frames.
//!
//! Each distinct stack is visited once, and nothing here recurses: stacks can be very deep.

use rustc_hash::FxHashMap;
use stackwire_profile::{LocationId, Profile, StackId};

use crate::query::frames::{function_name, marker};
use crate::query::selection::{Cost, Owner, Series, Weighted};

/// What a node stands for. Functions are told apart by name and module.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Function {
    pub name: String,
    /// The file's name, without its folder. Empty for what is not code.
    pub module: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    User,
    Kernel,
    /// Why a stack is not whole.
    Marker,
    /// What a thread that was off the CPU was doing.
    State,
    /// A thread's name, an interrupt, or the root.
    Group,
}

#[derive(Clone)]
pub struct Node {
    pub parent: usize,
    /// An index into [`CallTree::functions`].
    pub function: usize,
    pub own: Cost,
    pub total: Cost,
    /// By name.
    pub children: Vec<usize>,
}

#[derive(Clone)]
pub struct CallTree {
    pub functions: Vec<Function>,
    /// A node comes after its parent.
    pub nodes: Vec<Node>,
}

pub const ROOT: usize = 0;

/// A step of a depth-first walk.
#[derive(Clone, Copy)]
pub enum Visit {
    Enter(usize),
    Leave(usize),
}

impl CallTree {
    pub fn new(profile: &Profile, series: &Series) -> Self {
        TreeBuilder::new(profile).add_all(series)
    }

    /// A tree to compare with that of another build: it has no thread names, and functions go by
    /// their names alone, because a program may be called `app-old` on one side.
    pub fn across_builds(profile: &Profile, series: &Series) -> Self {
        TreeBuilder::across_builds(profile).add_all(series)
    }

    pub fn total(&self) -> Cost {
        self.nodes[ROOT].total
    }

    pub fn function(&self, node: usize) -> &Function {
        &self.functions[self.nodes[node].function]
    }

    /// Every node but the root, depth first.
    pub fn walk(&self) -> impl Iterator<Item = Visit> {
        let below = |node: usize| self.nodes[node].children.iter().rev().copied().map(Visit::Enter);
        let mut pending: Vec<_> = below(ROOT).collect();
        std::iter::from_fn(move || {
            let visit = pending.pop()?;
            if let Visit::Enter(node) = visit {
                pending.push(Visit::Leave(node));
                pending.extend(below(node));
            }
            Some(visit)
        })
    }
}

/// Everything that decides a sample's path. It is packed, since each sample's is hashed.
pub type PathKey = (u64, u64);

pub fn path_key(weighted @ Weighted { sample, state }: &Weighted) -> PathKey {
    let owner = match weighted.owner() {
        Owner::Irq => 0,
        Owner::Softirq => 1,
        Owner::Thread(index) => 2 + u64::from(index),
    };
    let (end, state) = (sample.end as u64, state.map_or(0, |it| 1 + it as u64));
    (
        u64::from(sample.user_stack.0) << 32 | u64::from(sample.kernel_stack.0),
        owner << 16 | end << 8 | state,
    )
}

pub struct TreeBuilder<'a> {
    profile: &'a Profile,
    tree: CallTree,
    across_builds: bool,
    function_ids: FxHashMap<Function, usize>,
    /// Outermost first.
    functions_at: FxHashMap<LocationId, Vec<usize>>,
    children: FxHashMap<(u32, u32), u32>,
    /// Where a stack ends when it is hung below a node.
    grafts: FxHashMap<(u32, StackId), u32>,
    leaves: FxHashMap<PathKey, u32>,
}

impl<'a> TreeBuilder<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let all = Function { name: "all".into(), module: String::new(), kind: Kind::Group };
        Self {
            profile,
            tree: CallTree { functions: vec![all], nodes: vec![Node::new(ROOT, 0)] },
            across_builds: false,
            function_ids: FxHashMap::default(),
            functions_at: FxHashMap::default(),
            children: FxHashMap::default(),
            grafts: FxHashMap::default(),
            leaves: FxHashMap::default(),
        }
    }

    pub fn across_builds(profile: &'a Profile) -> Self {
        Self { across_builds: true, ..Self::new(profile) }
    }

    fn add_all(mut self, series: &Series) -> CallTree {
        for sample in &series.samples {
            self.add(sample);
        }
        self.finish()
    }

    /// Returns the node at which the sample's path ends.
    pub fn add(&mut self, weighted: &Weighted) -> usize {
        let key = path_key(weighted);
        let leaf = self.leaves.get(&key).map(|&leaf| leaf as usize).unwrap_or_else(|| {
            let leaf = self.add_path(weighted);
            self.leaves.insert(key, leaf as u32);
            leaf
        });
        self.tree.nodes[leaf].own += weighted.cost();
        leaf
    }

    fn add_path(&mut self, weighted: &Weighted) -> usize {
        let mut node = match weighted.owner() {
            Owner::Thread(_) if self.across_builds => ROOT,
            owner => self.label(ROOT, owner.name(self.profile).into(), Kind::Group),
        };
        if let Some(marker) = marker(&weighted.sample) {
            node = self.label(node, marker, Kind::Marker);
        }
        node = self.graft(node, weighted.sample.user_stack);
        node = self.graft(node, weighted.sample.kernel_stack);
        match weighted.state {
            Some(state) => self.label(node, format!("[{}]", state.name()), Kind::State),
            None => node,
        }
    }

    fn graft(&mut self, base: usize, mut stack: StackId) -> usize {
        let (mut node, mut missing) = (base, Vec::new());
        while let Some((caller, location)) = self.profile.stacks.pop(stack) {
            if let Some(&known) = self.grafts.get(&(base as u32, stack)) {
                node = known as usize;
                break;
            }
            missing.push((stack, location));
            stack = caller;
        }
        for (stack, location) in missing.into_iter().rev() {
            let functions =
                self.functions_at.remove(&location).unwrap_or_else(|| self.name(location));
            node = functions.iter().fold(node, |node, &function| self.child(node, function));
            self.functions_at.insert(location, functions);
            self.grafts.insert((base as u32, stack), node as u32);
        }
        node
    }

    fn name(&mut self, location: LocationId) -> Vec<usize> {
        let frames = self.profile.stacks.frames_at(location).rev();
        let functions = frames.map(|frame| Function {
            name: function_name(&frame).into(),
            module: frame.module.name().into(),
            kind: if frame.module.kernel { Kind::Kernel } else { Kind::User },
        });
        functions.map(|function| self.intern(function)).collect()
    }

    fn label(&mut self, parent: usize, name: String, kind: Kind) -> usize {
        let function = self.intern(Function { name, module: String::new(), kind });
        self.child(parent, function)
    }

    fn intern(&mut self, mut function: Function) -> usize {
        let key = if self.across_builds {
            function.name.truncate(without_clone_suffix(&function.name).len());
            Function { module: String::new(), ..function.clone() }
        } else {
            function.clone()
        };
        *self.function_ids.entry(key).or_insert_with(|| {
            self.tree.functions.push(function);
            self.tree.functions.len() - 1
        })
    }

    fn child(&mut self, parent: usize, function: usize) -> usize {
        *self.children.entry((parent as u32, function as u32)).or_insert_with(|| {
            self.tree.nodes.push(Node::new(parent, function));
            self.tree.nodes.len() as u32 - 1
        }) as usize
    }

    pub fn finish(mut self) -> CallTree {
        self.sum_up();
        let mut tree = self.tree;
        for index in 0..tree.nodes.len() {
            let mut children = std::mem::take(&mut tree.nodes[index].children);
            children.sort_by_key(|&child| tree.function(child));
            tree.nodes[index].children = children;
        }
        tree
    }

    /// Puts these samples in place of all that were added. The paths that are known make that quick.
    pub fn reweigh(&mut self, series: &Series) {
        for node in &mut self.tree.nodes {
            (node.own, node.total) = Default::default();
            node.children.clear();
        }
        series.samples.iter().for_each(|sample| _ = self.add(sample));
        self.sum_up();
    }

    /// After [`Self::reweigh`]. Children are in no order, and a node without a cost is nobody's child.
    pub fn tree(&self) -> &CallTree {
        &self.tree
    }

    fn sum_up(&mut self) {
        let nodes = &mut self.tree.nodes;
        for index in (0..nodes.len()).rev() {
            let own = nodes[index].own;
            nodes[index].total += own;
            let Node { parent, total, .. } = nodes[index];
            if index != ROOT && total != Cost::default() {
                nodes[parent].total += total;
                nodes[parent].children.push(index);
            }
        }
    }
}

impl Node {
    pub fn new(parent: usize, function: usize) -> Self {
        let (own, total) = Default::default();
        Self { parent, function, own, total, children: Vec::new() }
    }
}

/// Compilers number their specialized copies of a function afresh in each build.
fn without_clone_suffix(name: &str) -> &str {
    let suffixes = [" [clone ", ".isra.", ".constprop.", ".part.", ".lto_priv.", ".llvm.", ".cold"];
    &name[..suffixes.iter().filter_map(|suffix| name.find(suffix)).min().unwrap_or(name.len())]
}
