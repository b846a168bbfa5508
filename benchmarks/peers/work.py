"""The work that every harness is given: 16 tools, in conversations of 90 turns or in a tree."""

import json
import sys
import time

TURNS = 90
GROUPS = ["alder", "brook", "cliff", "dune"]
TOOLS = [f"{group}_{number}" for group in GROUPS for number in range(4)]
DESCRIPTION = "Find free meeting slots with this provider."
SCHEMA = {
    "type": "object",
    "properties": {
        "person": {"type": "string", "description": "Who to meet."},
        "day": {"type": "string", "description": "The day to search."},
    },
    "required": ["person", "day"],
}
SYSTEM = "You help a team arrange meetings. Use your tools to find free slots."
PROMPT = "When could I meet the lead for 30 minutes on Monday next week? Just list the options."
SLOTS = {"slots": ["10:00", "13:30", "15:00"]}


def segments(schedule):
    """The turns of each segment of the schedule `short` or `paper`, with parents first."""
    first, later = {"short": (3, 5), "paper": (15, 25)}[schedule]
    paths = ["AB", "ABC", "ABA", "ABB", "ABCA", "ABCB", "ABCC", "ABAC", "ABAB", "ABAA"]
    return {"A": first} | dict.fromkeys(paths, later)


def measure(play):
    """Run `play(url, conversations)`, and print the CPU seconds that it took."""
    started = time.process_time()
    play(sys.argv[1], int(sys.argv[2]))
    print(json.dumps({"cpu": time.process_time() - started}))
