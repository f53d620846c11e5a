"""Chooses how to give runs a private view of the project, and of each other place they write in."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from autotune.agent.files.rule import SHARED_MEMORY
from autotune.agent.files.view import SECCOMP, FileView, is_within
from autotune.records.measurements import TrainerCode
from autotune.runner.local.cleanup import remove_tree
from autotune.runner.local.isolation.guard import Guard, try_view
from autotune.runner.local.isolation.overlay import Overlay, why_no_overlay
from autotune.runner.local.isolation.private_copy import PrivateCopy
from autotune.runner.local.isolation.project import Project, home_folders, survey


class Isolation:
    """It starts with the project, and takes in other folders as runs ask to write there."""

    def __init__(
        self,
        code: TrainerCode,
        run_folder: str,
        scratch: str,
        guard: Guard,
        notify: Callable[[str], None],
    ) -> None:
        self._code, self._run_folder, self._scratch = code, run_folder, scratch
        self._has_seccomp, self._notify = guard.kind == SECCOMP, notify
        self._copies_folder = os.path.join(scratch, "p")
        self._copies: dict[int, PrivateCopy] = {}
        self._overlay: Overlay | None = None
        self._has_told = False
        self._needed: list[str] = []  # paths whose change was refused
        self._optional: list[str] = []  # paths at which a run created a file
        self._given_up: list[str] = []  # places in which runs must create real files
        self._choose_again()

    @property
    def roots(self) -> list[str]:
        return self._project.roots

    def for_copy(self, index: int) -> Overlay | PrivateCopy:
        """Copies of the trainer that run side by side must not see each other's writes."""
        if self._overlay:
            return self._overlay
        if index not in self._copies:
            os.makedirs(self._copies_folder, exist_ok=True)
            folder = os.path.join(self._copies_folder, str(index))
            self._copies[index] = PrivateCopy(
                self._project, folder, self._code.workdir, self._has_seccomp
            )
        return self._copies[index]

    @property
    def closed(self) -> list[str]:
        """Folders that were copied only as a precaution. A real new file there ends that."""
        needed = [*home_folders(self._code), *self._needed]
        unneeded = (root for root in self.roots if not any(is_within(p, [root]) for p in needed))
        return [] if self._overlay or not self._has_seccomp else list(unneeded)

    def uncovered(self, paths: Iterable[str]) -> list[str]:
        """Those that ``cover`` has not been tried on, and that it could help with."""
        # Shared memory is there to be seen by other programs.
        return [p for p in paths if p not in self._needed and os.path.dirname(p) != SHARED_MEMORY]

    def cover(self, refused: Iterable[str]) -> None:
        """Changes the view so that the guard need not refuse these paths again."""
        if not (paths := self.uncovered(refused)):
            return
        # A program other than Python has gone past the copy. It can only create real files.
        new = [path for path in paths if not os.path.lexists(path)]
        given_up = [root for root in self.closed if any(is_within(path, [root]) for path in new)]
        self._given_up += given_up
        self._optional = [path for path in self._optional if not is_within(path, given_up)]
        self._needed += [p for p in paths if not (p in new and is_within(p, given_up))]
        self._choose_again()

    def cover_if_possible(self, created: Iterable[str]) -> None:
        """Keeps later runs from really creating these, while the user's own training might too."""
        left_out = [SHARED_MEMORY, *self._given_up, *self.roots]
        if new := [path for path in created if not is_within(path, left_out)]:
            project = self._survey([*self._optional, *new])
            no_overlay = self._why_no_overlay(project)
            if self._overlay and no_overlay:
                self._given_up += new
            else:
                self._optional += new
                self._use(project, no_overlay)

    def _survey(self, optional: list[str]) -> Project:
        return survey(self._code, [*self._needed, *optional], self._run_folder, self._scratch)

    def _why_no_overlay(self, project: Project) -> str | None:
        return why_no_overlay(project, home_folders(self._code)) or self._try(project)

    def _choose_again(self) -> None:
        project = self._survey(self._optional)
        self._use(project, self._why_no_overlay(project))

    def _use(self, project: Project, no_overlay: str | None) -> None:
        remove_tree(self._copies_folder)
        self._project, self._copies = project, {}
        self._overlay = None if no_overlay else Overlay(project)
        if no_overlay and not self._has_told:
            self._has_told = True
            self._notify(
                f"Trials run in a private copy of {project.roots[0]}, since no overlay can be used "
                f"({no_overlay})."
            )

    def _try(self, project: Project) -> str | None:
        """Why an overlay fails, or None."""
        if sys.platform != "linux":
            return "that needs Linux"
        folder = tempfile.mkdtemp(dir=self._scratch)
        try:
            view = FileView(self._code.workdir)
            return try_view(Overlay(project).prepare(view, Path(folder), self._scratch), folder)
        except OSError as error:
            return error.strerror or str(error)
        finally:
            remove_tree(folder)
