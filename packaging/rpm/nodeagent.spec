# One package serves every EL, so bytecode is made on the node, by the Python that it has.
%global __os_install_post %{nil}
%global _binary_payload w9.xzdio

Name:           nodeagent
Version:        @VERSION@
Release:        @RELEASE@
Summary:        Advertises what a job would find on a compute node
License:        MIT AND Apache-2.0 AND BSD-3-Clause AND BSD-2-Clause
Group:          System/Daemons
BuildArch:      noarch
AutoReqProv:    no
Requires:       /usr/bin/python3
Requires:       ((python3 >= 3.9 and python3-psutil) or python3.12-psutil or python3.11-psutil or python39-psutil)
Requires:       systemd

%description
Probes CPU flags, the operating system, GPUs, CVMFS, software and limits, keeps
the attributes of an HTCondor startd true, and serves Prometheus metrics. The
same facts can go to Slurm, PBS and LSF.

%install
cp -a @ROOT@/. %{buildroot}

%post
systemd-sysusers nodeagent.conf
for python in python3 python3.12 python3.11 python3.9; do
    /usr/bin/$python -IS -m compileall -q /usr/share/nodeagent/lib >/dev/null 2>&1 || :
done
if [ "$1" -eq 1 ]; then
    systemctl enable --quiet nodeagent.service || :
fi

%posttrans
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    if systemctl is-enabled --quiet nodeagent.service; then
        systemctl restart nodeagent.service || :
    fi
fi

%preun
if [ "$1" -eq 0 ]; then
    systemctl stop nodeagent-expire.path || :
    systemctl disable --quiet --now nodeagent.service || :
    systemctl stop nodeagent-expire.service || :
    # rpm may give scriptlets no network and a /tmp of their own, from where no startd is reached.
    if [ -d /run/systemd/system ]; then
        outside="systemd-run --quiet --wait --pipe --collect"
    fi
    $outside /usr/bin/nodeagent withdraw ||
        echo "nodeagent: its attributes may stand until the next reboot" >&2
    find /run/nodeagent /var/lib/nodeagent ! -name slurm.json -delete 2>/dev/null || :
    find /usr/share/nodeagent/lib \( -name '*.pyc' -o -name __pycache__ \) -delete
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi

%files
%license /usr/share/licenses/nodeagent
%doc /usr/share/doc/nodeagent
%dir /etc/nodeagent
%dir /etc/nodeagent/conf.d
%config(noreplace) /etc/nodeagent/nodeagent.toml
%config(noreplace,missingok) /etc/condor/config.d/99-zz-nodeagent.conf
/usr/bin/nodeagent
/usr/lib/systemd/system/nodeagent*.service
/usr/lib/systemd/system/nodeagent-expire.path
/usr/lib/sysusers.d/nodeagent.conf
/usr/share/nodeagent
%doc /usr/share/man/man1/nodeagent.1.gz
/usr/share/bash-completion/completions/nodeagent
/usr/share/zsh/site-functions/_nodeagent

%changelog
* @DATE@ nodeagent maintainers <maintainers@nodeagent.invalid> - @VERSION@-@RELEASE@
- Version @VERSION@; its changes are in changelog.gz.
