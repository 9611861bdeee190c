# scripts/package defines the macros, and lays out the files beforehand. The scriptlets do what those in ../debian do.
Name: nodeling
Version: %{nodeling_version}
Release: %{nodeling_revision}
Summary: Kubernetes node agent with the kubelet's own numbers
License: Apache-2.0
Packager: %{nodeling_maintainer}
Requires: systemd

# The programs are already stripped, and the pages compressed.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none

%description
nodeling registers a host as a Kubernetes Node, heartbeats, and reports memory,
disk and PID pressure. After "nodeling-switch to-nodeling" it takes the
kubelet's place and runs pods in containerd. It also audits reservations, sizes
nodes and fills test clusters with simulated ones.

%install
cp -a "%{nodeling_tree}/." "%{buildroot}"
mv "%{buildroot}/usr/share/zsh/vendor-completions" "%{buildroot}/usr/share/zsh/site-functions"

%files
%dir /etc/nodeling
%config(noreplace) /etc/nodeling/config.toml
/usr/bin/*
/usr/lib/nodeling
/usr/lib/systemd/system/*
/usr/lib/sysusers.d/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
/usr/share/doc/nodeling
/usr/share/man/man1/*

# $1 is the number of versions that are installed when the step is done.
%post
systemd-sysusers nodeling.conf
if [ "$1" = 1 ]; then
    systemctl --quiet --no-reload enable nodeling.service || true
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    if [ "$1" = 1 ]; then action=start; else action=try-restart; fi
    systemctl "$action" nodeling.service || true
fi
if [ -L /etc/systemd/system/kubelet.service.d/zz-nodeling.conf ]; then
    echo "kubelet.service goes on running the old nodeling until you run: systemctl restart kubelet"
fi

%preun
if [ "$1" = 0 ]; then
    if [ -L /etc/systemd/system/kubelet.service.d/zz-nodeling.conf ]; then
        echo "error: nodeling is in the kubelet's place on this host; run nodeling-switch to-kubelet before removing it" >&2
        exit 1
    fi
    systemctl --quiet --no-reload disable nodeling.service nodeling-audit.timer || true
    if [ -d /run/systemd/system ]; then
        systemctl stop nodeling.service nodeling-audit.timer || true
    fi
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi
