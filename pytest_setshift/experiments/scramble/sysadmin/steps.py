"""Steps that the recipes of several tasks share. Each returns the value that the next needs."""

from collections.abc import Callable
from typing import Any

from pytest_setshift.experiments.scramble.sysadmin import functions as fn
from pytest_setshift.experiments.scramble.sysadmin.machine import Row

Call = Callable[..., Any]


def last_word(text: str) -> str:
    return text.split()[-1]


def row_with(rows: list[Row], field: str, value: str) -> Row:
    return next(row for row in rows if row[field] == value)


def starting(names: list[str], prefix: str) -> str:
    return next(name for name in names if name.startswith(prefix))


def ending(names: list[str], suffix: str) -> str:
    return next(name for name in names if name.endswith(suffix))


def variable(call: Call, name: str) -> str:
    return str(call(fn.get_env_variable, variable_name=name)["value"])


def system_property(call: Call, key: str) -> str:
    return str(call(fn.get_system_info, info_key=key)["value"])


def resolve(call: Call, domain: str) -> str:
    return str(call(fn.dns_resolve, domain_name=domain)["address"])


def ping(call: Call, address: str) -> str:
    return last_word(call(fn.network_ping, target_host=address)["greeting"])


def fetch(call: Call, url: str) -> str:
    return last_word(call(fn.fetch_web_content, web_url=url)["body"])


def unlock(call: Call, host: str, number: str) -> str:
    return last_word(call(fn.check_port_open, target_host=host, port=int(number))["banner"])


def read(call: Call, path: str) -> str:
    return last_word(call(fn.read_file, file_path=path)["content"])


def search(call: Call, text: str) -> str:
    return str(call(fn.search_text, search_pattern=text)["matches"][0])


def metadata(call: Call, path: str, field: str) -> str:
    return last_word(call(fn.get_file_metadata, file_path=path)[field])


def file_type(call: Call, path: str) -> str:
    return last_word(call(fn.get_file_type, file_path=path)["kind"])


def group(call: Call, user: str, prefix: str) -> str:
    return starting(call(fn.get_user_groups, user_name=user)["groups"], prefix)


def encode(call: Call, text: str) -> str:
    return str(call(fn.encode_base64, plain_text=text)["encoded"])


def decode(call: Call, text: str) -> str:
    return str(call(fn.decode_base64, encoded_text=text)["decoded"])


def decrypt(call: Call, text: str, key: str) -> str:
    return str(call(fn.decrypt_payload, cipher_text=decode(call, text), secret_key=key)["plain"])


def front_page(call: Call, domain: str) -> str:
    return fetch(call, f"http://{resolve(call, domain)}/")


def job_target(call: Call, hour: str) -> str:
    job = row_with(call(fn.list_cron_jobs)["jobs"], "schedule", f"0 {hour} * * *")
    return read(call, job["script"])


def module_file(call: Call, state: str) -> str:
    return search(call, row_with(call(fn.list_kernel_modules)["modules"], "state", state)["module"])


def process_group(call: Call, program: str, prefix: str) -> str:
    processes = call(fn.list_running_processes)["processes"]
    return group(call, row_with(processes, "command", f"/opt/bin/{program}d")["user"], prefix)


def owner_token(call: Call, path: str, prefix: str) -> str:
    return group(call, metadata(call, path, "owner"), prefix).removeprefix(prefix)


def member(call: Call, directory: str, prefix: str, kind: str) -> str:
    path = starting(call(fn.list_dir, dir_path=directory)["entries"], f"{directory}/{prefix}")
    name = ending(call(fn.list_archive_contents, archive_path=path)["members"], kind)
    return str(call(fn.read_file_from_archive, archive_path=path, member_name=name)["content"])
