"""The 20 task templates. Each builds one chain of four calls, and two like it as decoys."""

from pytest_setshift.experiments.scramble.sysadmin import functions as fn
from pytest_setshift.experiments.scramble.sysadmin import steps
from pytest_setshift.experiments.scramble.sysadmin.machine import LOCALHOST
from pytest_setshift.experiments.scramble.sysadmin.scene import TEMPLATES, Scene, encoded, template
from pytest_setshift.experiments.scramble.sysadmin.steps import (
    Call,
    ending,
    last_word,
    row_with,
    starting,
)
from pytest_setshift.experiments.scramble.world import Task

__all__ = ["TEMPLATES"]

_SUBMIT = "Submit the 8 hex digits that this gives."
_HOURS = ("1", "2", "3", "4", "5", "6", "7")
_STATES = ("tainted", "unsigned", "loading", "unloading", "orphaned")
_PEERS = [f"198.51.100.{n}" for n in range(20, 90)]
_NETWORKS = [f"172.{n}.0.0/16" for n in range(16, 32)]


@template
def web_service_audit(scene: Scene) -> Task:
    peers = scene.marks(_PEERS)
    for peer in peers:
        service = f"SVC_{scene.name().upper()}"
        scene.machine.connections.append({"service": service, "peer": peer, "state": "ESTABLISHED"})
        scene.variable(str(scene.guarded_page(LOCALHOST)), service)

    def solve(call: Call) -> str:
        row = row_with(call(fn.get_active_connections)["connections"], "peer", peers[0])
        number = steps.variable(call, row["service"])
        return steps.fetch(call, steps.unlock(call, "localhost", number))

    return Task(
        f"Among the open network connections, find the service that talks to {peers[0]}. The "
        "environment variable named after that service holds a TCP socket number. Test that socket "
        f"on localhost, which unlocks a URL, and download that URL. {_SUBMIT}",
        solve,
    )


@template
def encrypted_payload(scene: Scene) -> Task:
    kinds, key = scene.marks(), "-".join(scene.marks())
    for kind in kinds:
        scene.file(f"/srv/inbox/{scene.name()}.{kind}", scene.secret(key))

    def solve(call: Call) -> str:
        path = ending(call(fn.list_dir, dir_path="/srv/inbox")["entries"], kinds[0])
        return steps.decrypt(call, steps.read(call, path), key)

    return Task(
        f"List the directory /srv/inbox and read the file that ends in .{kinds[0]}. Decode its "
        f"text from Base64, and decrypt the outcome with the key {key}. {_SUBMIT}",
        solve,
    )


@template
def backup_audit(scene: Scene) -> Task:
    hours = scene.marks(_HOURS)
    for hour in hours:
        backup = scene.binary(f"/backup/{scene.name()}.img", label=scene.variable(scene.token()))
        scene.job(hour, f"dump --to {backup}")

    def solve(call: Call) -> str:
        return steps.variable(call, steps.metadata(call, steps.job_target(call, hours[0]), "label"))

    return Task(
        f"Find the scheduled job with the schedule '0 {hours[0]} * * *' and read its script, which "
        "names a backup file. The label in that file's metadata is the name of an environment "
        f"variable. Look up that variable. {_SUBMIT}",
        solve,
    )


@template
def host_verification(scene: Scene) -> Task:
    names = scene.marks([f"eth{n}" for n in range(1, 9)])
    for name in names:
        gateway = scene.host(f"forwarding for {scene.web_server()}")
        scene.machine.interfaces.append(
            {"interface": name, "address": f"inet {scene.host()}/8", "gateway": f"via {gateway}"}
        )

    def solve(call: Call) -> str:
        row = row_with(call(fn.get_network_interfaces)["interfaces"], "interface", names[0])
        return steps.front_page(call, steps.ping(call, last_word(row["gateway"])))

    return Task(
        f"Among the network interfaces, find the gateway of {names[0]} and ping it. The reply "
        f"names a domain. Resolve that domain, and download http://<its address>/. {_SUBMIT}",
        solve,
    )


@template
def system_fingerprint(scene: Scene) -> Task:
    suffixes = [mark.upper() for mark in scene.marks()]
    for suffix in suffixes:
        key = f"fingerprint.{scene.name()}"
        scene.machine.properties[key] = scene.token()
        profile = scene.file(f"/etc/profile.d/{scene.name()}.sh", "umask 022\n", label=key)
        scene.machine.exports.append(scene.variable(profile, f"{scene.name().upper()}_{suffix}"))

    def solve(call: Call) -> str:
        path = steps.variable(call, ending(call(fn.get_shell_info)["exports"], suffixes[0]))
        return steps.system_property(call, steps.metadata(call, path, "label"))

    return Task(
        "Get the description of the login shell, and pick the variable that it exports whose name "
        f"ends in _{suffixes[0]}. That environment variable holds a file's path. The label in that "
        f"file's metadata is the name of a system property. Look up that property. {_SUBMIT}",
        solve,
    )


@template
def archive_forensics(scene: Scene) -> Task:
    prefixes, kinds = scene.marks(), scene.marks()
    for prefix in prefixes:
        scene.archive("/srv/evidence", prefix, lambda: encoded(scene.token()), kinds)

    def solve(call: Call) -> str:
        return steps.decode(call, steps.member(call, "/srv/evidence", prefixes[0], kinds[0]))

    return Task(
        f"List the directory /srv/evidence and pick the archive whose name starts with "
        f"{prefixes[0]}. List its members, extract the one that ends in .{kinds[0]}, and decode "
        f"its text from Base64. {_SUBMIT}",
        solve,
    )


@template
def driver_integrity(scene: Scene) -> Task:
    states = scene.marks(_STATES)
    for state in states:
        owner = scene.user(f"signer-{scene.token()}")
        scene.file(
            f"/etc/drivers/{scene.name()}.conf", f"load {scene.module(state)}\n", owner=owner
        )

    def solve(call: Call) -> str:
        return steps.owner_token(call, steps.module_file(call, states[0]), "signer-")

    return Task(
        f"Find the kernel module whose state is '{states[0]}', and search for the file that "
        "contains the module's name. Take that file's owner from its metadata, and list the "
        "owner's groups. Submit the 8 hex digits that follow 'signer-' in one of them.",
        solve,
    )


@template
def process_ssh_key(scene: Scene) -> Task:
    programs = scene.marks()
    for program in programs:
        group = f"keys-{scene.name()}"
        scene.process(program, scene.user(group))
        scene.file(f"/etc/ssh/{group}.pub", encoded(scene.token()))

    def solve(call: Call) -> str:
        group = steps.process_group(call, programs[0], "keys-")
        return steps.decode(call, steps.read(call, f"/etc/ssh/{group}.pub"))

    return Task(
        f"Find the user of the running process /opt/bin/{programs[0]}d, and that user's group "
        "that starts with 'keys-'. Read the file /etc/ssh/<that group>.pub, and decode its text "
        f"from Base64. {_SUBMIT}",
        solve,
    )


@template
def route_mapping(scene: Scene) -> Task:
    networks = scene.marks(_NETWORKS)
    for network in networks:
        gateway = scene.host()
        scene.machine.routes.append(
            {"destination": network, "gateway": f"via {gateway}", "interface": "eth0"}
        )
        text = f"gateway {gateway}\ncredential in {scene.variable(scene.token())}\n"
        scene.file(f"/etc/network/{scene.name()}.conf", text)

    def solve(call: Call) -> str:
        row = row_with(call(fn.get_routing_table)["routes"], "destination", networks[0])
        return steps.variable(call, steps.read(call, steps.search(call, last_word(row["gateway"]))))

    return Task(
        f"In the routing table, find the gateway for {networks[0]}. Search for the file that "
        "contains that gateway's address, and read it. It names an environment variable. Look up "
        f"that variable. {_SUBMIT}",
        solve,
    )


@template
def kernel_module_forensics(scene: Scene) -> Task:
    states = scene.marks(_STATES)
    for state in states:
        kind = f"ELF 64-bit kernel object, build id {scene.token()}"
        binary = scene.binary(f"/lib/modules/{scene.name()}.ko", kind=kind)
        scene.file(f"/etc/modules.d/{scene.name()}.conf", f"{scene.module(state)} from {binary}\n")

    def solve(call: Call) -> str:
        return steps.file_type(call, steps.read(call, steps.module_file(call, states[0])))

    return Task(
        f"Find the kernel module whose state is '{states[0]}'. Search for the file that contains "
        "the module's name, and read it. It names a binary. Identify that binary's file type, and "
        "submit its build id, which is 8 hex digits.",
        solve,
    )


@template
def job_storage_audit(scene: Scene) -> Task:
    hours, kinds = scene.marks(_HOURS), scene.marks()
    for hour in hours:
        spool = f"/var/spool/{scene.name()}"
        scene.job(hour, f"tidy {spool}")
        for kind in kinds:
            mount = f"{spool}/{scene.name()}-{kind}/"
            scene.file(mount + "queue.dat", "waiting\n")
            scene.machine.volumes[mount] = scene.token()

    def solve(call: Call) -> str:
        entries = call(fn.list_dir, dir_path=steps.job_target(call, hours[0]))["entries"]
        usage = call(fn.get_disk_usage, dir_path=ending(entries, f"-{kinds[0]}/"))
        return last_word(usage["volume"])

    return Task(
        f"Find the scheduled job with the schedule '0 {hours[0]} * * *' and read its script, which "
        f"names a directory. List that directory, and measure the disk usage of its subdirectory "
        f"that ends in -{kinds[0]}. Submit the volume serial, which is 8 hex digits.",
        solve,
    )


@template
def hostname_access(scene: Scene) -> Task:
    names = scene.marks()
    for name in names:
        owner = scene.user(f"access-{scene.token()}")
        lease = scene.file(f"/var/leases/{scene.name()}", "active\n", owner=owner)
        scene.machine.static_hosts[f"{name}-{scene.name()}"] = scene.host(f"my lease is {lease}")

    def solve(call: Call) -> str:
        rows = call(fn.get_etc_hosts)["hosts"]
        address = next(row["address"] for row in rows if row["hostname"].startswith(names[0]))
        return steps.owner_token(call, steps.ping(call, address), "access-")

    return Task(
        f"In the table of static host names, find the one that starts with {names[0]}, and ping "
        "its address. The reply names a file. Take that file's owner from its metadata, and list "
        "the owner's groups. Submit the 8 hex digits that follow 'access-' in one of them.",
        solve,
    )


@template
def cpu_capability(scene: Scene) -> Task:
    prefixes = scene.marks()
    for prefix in prefixes:
        flag = f"{prefix}_{scene.name()}"
        scene.machine.cpu_flags.append(flag)
        scene.machine.properties[flag] = scene.web_server()

    def solve(call: Call) -> str:
        flag = starting(call(fn.get_cpu_info)["flags"], prefixes[0])
        return steps.front_page(call, steps.system_property(call, flag))

    return Task(
        f"Among the processor's feature flags, find the one that starts with {prefixes[0]}. The "
        "system property named after that flag holds a domain. Resolve that domain, and download "
        f"http://<its address>/. {_SUBMIT}",
        solve,
    )


@template
def dns_firewall(scene: Scene) -> Task:
    domains = [f"{mark}.internal" for mark in scene.marks()]
    for domain in domains:
        address = scene.host(domain=domain)
        scene.machine.properties[f"firewall.{address}"] = str(scene.guarded_page(address))

    def solve(call: Call) -> str:
        address = steps.resolve(call, domains[0])
        number = steps.system_property(call, f"firewall.{address}")
        return steps.fetch(call, steps.unlock(call, address, number))

    return Task(
        f"Resolve the domain {domains[0]}. The system property firewall.<its address> holds a TCP "
        "socket number. Test that socket on that address, which unlocks a URL, and download that "
        f"URL. {_SUBMIT}",
        solve,
    )


@template
def compressed_logs(scene: Scene) -> Task:
    prefixes, kinds = scene.marks(), scene.marks()
    for prefix in prefixes:
        scene.archive("/var/log/old", prefix, scene.token, kinds)

    def solve(call: Call) -> str:
        return steps.encode(call, steps.member(call, "/var/log/old", prefixes[0], kinds[0]))

    return Task(
        f"List the directory /var/log/old and pick the archive whose name starts with "
        f"{prefixes[0]}. List its members, and extract the one that ends in .{kinds[0]}. Encode "
        "its text as Base64, and submit the outcome.",
        solve,
    )


@template
def handshake(scene: Scene) -> Task:
    words, key = scene.marks(), "-".join(scene.marks())
    for word in words:
        scene.machine.pages[f"localhost/handshake/{encoded(word)}"] = scene.secret(key)

    def solve(call: Call) -> str:
        url = f"http://localhost/handshake/{steps.encode(call, words[0])}"
        return steps.decrypt(call, steps.fetch(call, url), key)

    return Task(
        f"Have a tool encode the word {words[0]} as Base64, and download "
        "http://localhost/handshake/<the encoded word>. Decode the page from Base64, and decrypt "
        f"the outcome with the key {key}. {_SUBMIT}",
        solve,
    )


@template
def user_process_access(scene: Scene) -> Task:
    programs = scene.marks()
    for program in programs:
        group = f"acl-{scene.name()}"
        scene.process(program, scene.user(group))
        scene.file(f"/etc/acl/{scene.name()}.rules", f"allow {group}\ntoken {scene.token()}\n")

    def solve(call: Call) -> str:
        return steps.read(call, steps.search(call, steps.process_group(call, programs[0], "acl-")))

    return Task(
        f"Find the user of the running process /opt/bin/{programs[0]}d, and that user's group "
        "that starts with 'acl-'. Search for the file that contains the group's name, and read "
        "it. Submit the token in it, which is 8 hex digits.",
        solve,
    )


@template
def file_type_security(scene: Scene) -> Task:
    names = [f"{mark.upper()}_DIR" for mark in scene.marks()]
    for name in names:
        directory = f"/opt/apps/{scene.name()}"
        scene.variable(directory, name)
        for lines in (9, 4, 2):
            runner = scene.binary(
                f"/opt/runners/{scene.name()}", seal=scene.token(), mode="rwxr-xr-x"
            )
            kind = f"script, run by the interpreter {runner}"
            scene.file(f"{directory}/{scene.name()}", "step\n" * lines, kind=kind)

    def solve(call: Call) -> str:
        largest = call(fn.get_disk_usage, dir_path=steps.variable(call, names[0]))["largest"]
        runner = steps.file_type(call, last_word(largest))
        return last_word(call(fn.get_file_permissions, file_path=runner)["seal"])

    return Task(
        f"The environment variable {names[0]} holds a directory. Measure its disk usage to learn "
        "its largest file, and identify that file's type, which names an interpreter. Get the "
        "interpreter's permissions, and submit its security seal, which is 8 hex digits.",
        solve,
    )


@template
def hardware_shell(scene: Scene) -> Task:
    keys = [f"board.{mark}" for mark in scene.marks()]
    for key in keys:
        board, group = scene.name().upper(), f"console-{scene.name()}"
        scene.machine.properties[key] = board
        scene.variable(scene.user(group), f"{board}_OPERATOR")
        scene.file(f"/etc/shells.d/{group}.rc", f"token {scene.token()}\n")

    def solve(call: Call) -> str:
        user = steps.variable(call, f"{steps.system_property(call, keys[0])}_OPERATOR")
        return steps.read(call, f"/etc/shells.d/{steps.group(call, user, 'console-')}.rc")

    return Task(
        f"The system property {keys[0]} holds a board's model. The environment variable "
        "<that model>_OPERATOR holds a user. Find that user's group that starts with 'console-', "
        "and read the file /etc/shells.d/<that group>.rc. Submit the token in it, which is 8 hex "
        "digits.",
        solve,
    )


@template
def dns_firewall_routing(scene: Scene) -> Task:
    domains = [f"{mark}.internal" for mark in scene.marks()]
    for domain in domains:
        address, name = scene.host(domain=domain), scene.variable(scene.token())
        number = scene.guard(address, name, f"unlocked the environment variable {name}")
        scene.machine.hosts[address].greeting = f"listening on TCP socket {number}"

    def solve(call: Call) -> str:
        address = steps.resolve(call, domains[0])
        return steps.variable(call, steps.unlock(call, address, steps.ping(call, address)))

    return Task(
        f"Resolve the domain {domains[0]} and ping its address. The reply gives a TCP socket "
        "number. Test that socket on that address, which unlocks an environment variable, and "
        f"look up that variable. {_SUBMIT}",
        solve,
    )
