#!/bin/sh
# unpack-aside.sh PACKAGE FOLDER: unpacks the .deb files here, and puts PACKAGE's programs on PATH.
set -eu
package=$1 folder=$2
rm -rf "$folder.partial"
mkdir -p "$folder.partial"
for deb in ./*.deb; do
    dpkg-deb --extract "$deb" "$folder.partial"
done
libraries=lib/$(uname -m)-linux-gnu
for program in $(dpkg-deb --fsys-tarfile ./"$package"_*.deb | tar -t | sed -n 's|^./usr/bin/||p'); do
    [ -e "/usr/local/bin/$program" ] && continue
    cat >"/usr/local/bin/$program" <<END
#!/bin/sh
# Written by stackwire's \`cargo xtask setup\`. Debian's own package takes over once it is installed.
[ -x /usr/bin/$program ] && exec /usr/bin/$program "\$@"
LD_LIBRARY_PATH=$folder/usr/$libraries:$folder/$libraries exec $folder/usr/bin/$program "\$@"
END
    chmod 755 "/usr/local/bin/$program"
done
mv "$folder.partial" "$folder"
