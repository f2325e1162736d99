//! The flags that weigh stacks by time.

use stackwire_views::sched::Weighing;

#[derive(clap::Args)]
#[command(next_help_heading = "Time off the CPU (needs record --sched or --sampler ptrace)")]
pub struct WeighingArgs {
    /// Weigh stacks by how long threads were blocked or runnable at them
    #[arg(long, conflicts_with_all = ["wall", "event"])]
    off_cpu: bool,
    /// Weigh stacks by all of each thread's time, on the CPU and off it
    #[arg(long, visible_alias = "wall-clock", conflicts_with = "event")]
    wall: bool,
}

impl WeighingArgs {
    pub fn weighing(&self) -> Weighing {
        Weighing { off_cpu: self.off_cpu, wall: self.wall, critical_path: false }
    }
}
