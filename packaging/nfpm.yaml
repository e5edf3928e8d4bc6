# Read by scripts/package, in a folder that holds root/ (the files as installed) and hooks/.
name: rmr
arch: ${ARCH}
version: ${VERSION}
version_schema: none
release: "1"
section: admin
maintainer: The RMR project
description: |-
  replicated block device over RDMA or TCP
  rmr-stord keeps one copy of each pool on a storage host. rmr-nbd writes to
  all copies at once, and serves a pool as /dev/nbdX or on an NBD socket.
contents:
  - { src: root/usr, dst: /usr, type: tree }
  # The .deb has no conffiles: hooks/after-install says why, and makes these files.
  - { src: root/usr/share/rmr/*.toml, dst: /etc/rmr/, type: config|noreplace, packager: rpm }
  - { dst: /etc/rmr, type: dir }
scripts:
  postinstall: hooks/after-install
  preremove: hooks/before-remove
  postremove: hooks/after-remove
overrides:
  deb:
    depends: ["libc6 (>= ${GLIBC})"]
    recommends: [libibverbs1, librdmacm1, ibverbs-providers, kmod, udev, psmisc]
  rpm:
    depends: [/bin/sh, "glibc >= ${GLIBC}"]
    recommends: [libibverbs, librdmacm, kmod, psmisc]
