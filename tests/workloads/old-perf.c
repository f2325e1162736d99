// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Makes the kernel refuse, with EINVAL, the parts of perf events that an old kernel lacks.
 * Each is a parameter, as in `insmod old-perf.ko no_clockid=1`. For 32-bit ARM. */
#include <linux/kprobes.h>
#include <linux/module.h>
#include <linux/perf_event.h>
#include <linux/utsname.h>

static bool no_clockid, no_mmap2, no_dummy, no_stack_dumps;
module_param(no_clockid, bool, 0);
module_param(no_mmap2, bool, 0);
module_param(no_dummy, bool, 0);
module_param(no_stack_dumps, bool, 0);

static char true_release[__NEW_UTS_LEN + 1];

static int refuse(struct kprobe *probe, struct pt_regs *registers)
{
	const struct perf_event_attr *attr = (void *)registers->ARM_r0;
	bool is_dummy = attr->type == PERF_TYPE_SOFTWARE && attr->config == PERF_COUNT_SW_DUMMY;
	bool dumps = attr->sample_type & (PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER);

	/* The second argument is the CPU, and there is none with this number. */
	if ((no_clockid && attr->use_clockid) || (no_mmap2 && attr->mmap2) ||
	    (no_dummy && is_dummy) || (no_stack_dumps && dumps))
		registers->ARM_r1 = -2;
	return 0;
}

static struct kprobe probe = { .symbol_name = "perf_event_alloc", .pre_handler = refuse };

static int __init load(void)
{
	int error = register_kprobe(&probe);

	strcpy(true_release, init_uts_ns.name.release);
	/* The host picks its agent by the release, before it can try anything. */
	if (!error && no_stack_dumps)
		strcpy(init_uts_ns.name.release, "3.6.0");
	return error;
}

static void __exit unload(void)
{
	strcpy(init_uts_ns.name.release, true_release);
	unregister_kprobe(&probe);
}

module_init(load);
module_exit(unload);
MODULE_LICENSE("Dual MIT/GPL");
