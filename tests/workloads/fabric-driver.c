// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A UIO device with two registers: a level of 1234, and at 8 a count that wraps, of 10^9 a second. */
#include <linux/hrtimer.h>
#include <linux/module.h>
#include <linux/platform_device.h>
#include <linux/uio_driver.h>

static struct uio_info info = { .name = "axi-monitor", .version = "1" };
static struct platform_device *parent;
static struct hrtimer timer;
static u32 *registers;

static enum hrtimer_restart count(struct hrtimer *unused)
{
	registers[2] = ktime_get_ns();
	hrtimer_forward_now(&timer, 500000);
	return HRTIMER_RESTART;
}

static int __init start(void)
{
	registers = (u32 *)get_zeroed_page(GFP_KERNEL);
	registers[0] = 1234;
	info.mem[0] = (struct uio_mem){ .addr = (uintptr_t)registers, .size = PAGE_SIZE, .memtype = UIO_MEM_LOGICAL };
	parent = platform_device_register_simple("fabric", -1, NULL, 0);
	hrtimer_init(&timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL);
	timer.function = count;
	hrtimer_start(&timer, 0, HRTIMER_MODE_REL);
	return uio_register_device(&parent->dev, &info);
}

static void __exit stop(void)
{
	uio_unregister_device(&info);
	hrtimer_cancel(&timer);
	platform_device_unregister(parent);
	free_page((unsigned long)registers);
}

module_init(start);
module_exit(stop);
MODULE_LICENSE("Dual MIT/GPL");
