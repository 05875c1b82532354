"""What a device computes from its examples, and how a sum of that is read."""

from edge_sdk.arrays import Array
from edge_sdk.plan import Manifest
from edge_sdk.tasks.announcement import Announcement
from edge_sdk.tasks.evaluation import EvaluationTask
from edge_sdk.tasks.task import Task
from edge_sdk.tasks.training import TrainingTask

__all__ = ["Announcement", "Task", "task_of"]

_TASKS: dict[str, type[Task]] = {"training": TrainingTask, "evaluation": EvaluationTask}


def task_of(manifest: Manifest, announcement: Announcement, selection: Array | None = None) -> Task:
    return _TASKS[announcement.context.task](manifest, announcement, selection)
