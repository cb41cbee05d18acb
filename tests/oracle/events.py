"""Prints a run's scalars as TensorBoard's own reader finds them, for tests/training.rs.

python tests/oracle/events.py RUN_FOLDER
"""

import json
import sys

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

events = EventAccumulator(sys.argv[1], size_guidance={"scalars": 0}).Reload()
print(json.dumps({tag: [(each.step, each.value) for each in events.Scalars(tag)] for tag in events.Tags()["scalars"]}))
