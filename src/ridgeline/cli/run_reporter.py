"""The process that writes `ridgeline run`'s report. It stands outside the script's, and so outlives any crash."""

import os
import socket
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, wait

import msgspec
import typer

from ridgeline.cli import session
from ridgeline.records import Hardware, Profile
from ridgeline.records.script import Ending
from ridgeline.report.profile import ProfileView, text
from ridgeline.report.terminal import console, say
from ridgeline.report.writing import Outputs, show
from ridgeline.watching.messages import Report, WorkerSamples

MAX_DATAGRAM_BYTES = 2**16
NO_TORCH = "{} never imported torch, so there is nothing to report. For other Python, try py-spy."
NO_OPS = (
    "{} ran no torch ops on its main thread, so there is nothing to report. If it starts processes that do, "
    "launch those with torchrun ... -m ridgeline run."
)
TOO_SOON = "{} was killed before a step had been captured, so there is nothing to report."


class Reporter:
    def __init__(self, name: str, outputs: Outputs, roofs: Hardware | None, top: int, json: bool) -> None:
        self._name, self._outputs, self._roofs, self._top, self._json = name, outputs, roofs, top, json
        self._shown: object = None  # what the report on the terminal was made from

    def start(self) -> tuple[int, int]:
        """Returns the descriptors on which the script and its loader's workers reach it."""
        theirs, ours = socket.socketpair()
        workers, from_workers = socket.socketpair(type=socket.SOCK_DGRAM)
        sys.stdout.flush()
        if child := os.fork():
            os.waitpid(child, 0)
            ours.close()
            from_workers.close()
            return theirs.detach(), workers.detach()
        try:
            os.setsid()  # Ctrl-C is the script's alone,
            if not os.fork():  # and it finds no child that it didn't start
                theirs.close()
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                if not self._json:
                    os.dup2(2, 1)
                self._serve(Connection(ours.detach()), from_workers)
        finally:
            os._exit(0)

    def _serve(self, script: Connection, workers: socket.socket) -> None:
        """Its answers are exit statuses. One that isn't 0 is its last."""
        try:
            with session.handling_errors():
                self._listen(script, workers)
        except typer.Exit as failure:
            script.send_bytes(bytes([failure.exit_code]))

    def _listen(self, script: Connection, workers: socket.socket) -> None:
        from ridgeline.roofline.inbox import Inbox
        from ridgeline.roofline.joint import JointInbox
        from ridgeline.watching.board import Job

        job = Job.of_launcher()
        inbox = JointInbox(self._name, self._roofs, job) if job else Inbox(self._name, self._roofs)
        while True:
            if workers in wait([script, workers]):
                with suppress(msgspec.DecodeError):
                    inbox.add(msgspec.msgpack.decode(workers.recv(MAX_DATAGRAM_BYTES), type=WorkerSamples))
                continue
            try:
                message = script.recv()
            except (EOFError, OSError):
                message = Report(is_final=True, ending="killed")
            if not isinstance(message, Report):
                inbox.add(message)
                continue
            with session.working():
                profile = inbox.profile(message.ending)
            if profile and self._json and message.is_final:
                self._say_all(inbox.notes)
            if profile:
                self._write(profile, inbox.source, message.is_final)
            elif message.is_final and inbox.speaks:
                self._say_why_not(inbox.notes, message.ending, message.uses_torch)
            with suppress(OSError):
                script.send_bytes(bytes([0]))
            if message.is_final:
                return

    def _write(self, profile: Profile, source: object, is_final: bool) -> None:
        """The terminal gets a report once. Files are written again at the end, with the whole run's shares."""
        view = ProfileView(profile, self._top)
        is_new, self._shown = source is not self._shown, source
        with suppress(OSError):  # the terminal may have gone, with the script
            if is_new and not self._json:
                say("")
                console(stderr=True).print(view)
            elif is_final and profile.run and not self._json:
                say(text.run_summary(profile.run), "Ridgeline: ", "bold")
        self._outputs.save(view)
        if is_final and self._json:
            show(view, json=True)
        elif is_new and not self._outputs.paths and not self._json:
            say("For the annotated source, the flame chart and every row, add -o report.html")

    def _say_why_not(self, notes: list[str], ending: Ending, uses_torch: bool) -> None:
        why = TOO_SOON if ending == "killed" else NO_OPS if uses_torch else NO_TORCH
        if uses_torch and ending in ("failed", "interrupted"):
            why = "{} ended before it ran any torch op, so there is nothing to report."
        self._say_all(notes or [why.format(self._name)])

    @staticmethod
    def _say_all(lines: list[str]) -> None:
        for line in lines:
            say(line, "Ridgeline: ", "bold yellow")
