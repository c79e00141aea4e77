"""The command line of tests/lab/run."""

import argparse
import os
import signal
import subprocess
import sys

from tests.lab import Lab, LabError

SCRIPT = f"/run/lab-script-{os.getpid()}"


def parse(arguments):
    parser = argparse.ArgumentParser(
        prog="tests/lab/run",
        usage="%(prog)s [OPTIONS] [BASH-ARGUMENTS]",
        description="Boot a throwaway host, run bash there as root, and remove everything.",
        allow_abbrev=False,
    )
    parser.add_argument("--blank", action="store_true", help="a host on which nothing is installed yet")
    parser.add_argument("--no-systemd", action="store_true", help="plain namespaces and a minimal init")
    kept = parser.add_mutually_exclusive_group()
    kept.add_argument("--keep", metavar="NAME", help="leave the lab running; run bash only if given arguments")
    kept.add_argument("--in", dest="inside", metavar="NAME", help="run bash in a kept lab")
    kept.add_argument("--sync", metavar="NAME", help="copy the working tree there and restart the daemons")
    kept.add_argument("--reboot", metavar="NAME", help="shut a kept lab's host down and boot it again")
    kept.add_argument("--stop", metavar="NAME", help="remove a kept lab")

    # The lab's options come first; all from the first other word onwards is bash's.
    flags = {"--blank", "--no-systemd", "--help", "-h"}
    named = {"--keep", "--in", "--sync", "--reboot", "--stop"}
    end = 0
    while end < len(arguments) and arguments[end] in flags | named:
        end += 1 if arguments[end] in flags else 2
    return parser.parse_args(arguments[:end]), arguments[end:]


def run_bash(lab, arguments):
    if not sys.stdin.isatty() and arguments in ([], ["-s"]):
        # Read whole first, or a command in the script that reads its input would swallow the rest.
        lab.put(SCRIPT, sys.stdin.buffer.read())
        arguments = [SCRIPT]
    if sys.stdin.isatty():
        # The terminal sends Ctrl-C to bash itself, which must stay in the foreground to read from it.
        signal.signal(signal.SIGINT, lambda *_: None)
    bash = subprocess.Popen(lab.command("bash", *arguments), start_new_session=not sys.stdin.isatty())
    try:
        status = bash.wait()
    except SystemExit:
        if not sys.stdin.isatty():
            os.killpg(bash.pid, signal.SIGTERM)
        raise
    return status if status >= 0 else 128 - status


def main(options, bash_arguments):
    if options.inside:
        return run_bash(Lab.attach(options.inside), bash_arguments)
    if options.sync:
        return Lab.attach(options.sync).sync()
    if options.reboot:
        return Lab.attach(options.reboot).reboot()
    if options.stop:
        return Lab.attach(options.stop).stop()

    lab = Lab(installed=not options.blank, systemd=not options.no_systemd, name=options.keep)
    if options.keep:
        lab.start(keep=True)
        print(f"lab: {lab.name} is running; ssh -F {lab.ssh_config} {lab.ssh_host}", file=sys.stderr)
        return run_bash(lab, bash_arguments) if bash_arguments else 0
    with lab:
        return run_bash(lab, bash_arguments)


if __name__ == "__main__":
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        sys.exit(main(*parse(sys.argv[1:])))
    except LabError as error:
        print(f"lab: {error}", file=sys.stderr)
        sys.exit(125)
