// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A driver that keeps interrupts off for 2 ms whenever its parameter is read. */
#include <linux/delay.h>
#include <linux/module.h>

static noinline int poll_with_interrupts_off(char *buffer, const struct kernel_param *parameter)
{
	unsigned long flags;

	local_irq_save(flags);
	mdelay(2);
	local_irq_restore(flags);
	return sprintf(buffer, "done\n");
}

static const struct kernel_param_ops operations = { .get = poll_with_interrupts_off };
module_param_cb(status, &operations, NULL, 0444);
MODULE_LICENSE("Dual MIT/GPL");
