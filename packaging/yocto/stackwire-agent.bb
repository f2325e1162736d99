# Copy this into a layer, and beside it run: stackwire board-files armv7l files/root
# Then add stackwire-agent to IMAGE_INSTALL.
SUMMARY = "The agent and the heap library of the stackwire profiler"
LICENSE = "MIT | Apache-2.0"
LIC_FILES_CHKSUM = "file://${COMMON_LICENSE_DIR}/MIT;md5=0835ade698e0bcf8506ecda2f7b4f302"

SRC_URI = "file://root"
# Releases before 5.1 have no UNPACKDIR.
S = "${@d.getVar('UNPACKDIR') or d.getVar('WORKDIR')}/root"

# The host knows its agent by a checksum, so not a byte may change.
INHIBIT_PACKAGE_STRIP = "1"
INHIBIT_PACKAGE_DEBUG_SPLIT = "1"
INHIBIT_SYSROOT_STRIP = "1"
INSANE_SKIP:${PN} = "already-stripped ldflags"

FILES:${PN} = "/usr"
FILES:${PN}-dev = ""

do_install() {
    cp -R --no-preserve=ownership ${S}/usr ${D}/
}
