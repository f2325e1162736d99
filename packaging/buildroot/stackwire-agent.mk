# Copy this folder to package/stackwire-agent, and source its Config.in from package/Config.in.
STACKWIRE_AGENT_LICENSE = MIT or Apache-2.0
STACKWIRE_AGENT_MACHINE = $(if $(BR2_aarch64),aarch64,$(if $(BR2_ARM_CPU_ARMV5)$(BR2_ARM_CPU_ARMV6),armv5tel,armv7l))

# The host knows its agent by a checksum, so it is written after Buildroot has stripped the image.
define STACKWIRE_AGENT_WRITE
	stackwire board-files $(STACKWIRE_AGENT_MACHINE) $(TARGET_DIR)
endef
STACKWIRE_AGENT_ROOTFS_PRE_CMD_HOOKS += STACKWIRE_AGENT_WRITE

$(eval $(generic-package))
