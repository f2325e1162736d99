// SPDX-License-Identifier: GPL-2.0 OR MIT
/* An out-of-tree driver that keeps the CPU busy whenever its parameter is read. */
#include <linux/module.h>

static volatile unsigned int sink;

static __always_inline void poll_register(unsigned int n) { sink = sink * 33 + n; }

static noinline int fpga_wait(char *buffer, const struct kernel_param *parameter)
{
	unsigned int n;

	for (n = 0; n < 40000000; n++)
		poll_register(n);
	return 0;
}

static const struct kernel_param_ops operations = { .get = fpga_wait };
module_param_cb(status, &operations, NULL, 0444);
MODULE_LICENSE("Dual MIT/GPL");
