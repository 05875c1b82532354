"""Export the keyboard plan that ships in the package. Run it when the model, its settings or the plan format change."""

from edge_models.keyboard import DEMO_PLAN, load_shakespeare
from edge_models.keyboard.model import keyboard_plan
from edge_models.keyboard.sizes import SIZES
from edge_sdk.plan import Plan


def build() -> Plan:
    return keyboard_plan(load_shakespeare(SIZES["demo"].words).vocabulary, "demo")


if __name__ == "__main__":
    build().save(DEMO_PLAN)
    print(f"wrote {DEMO_PLAN.stat().st_size:,} bytes to {DEMO_PLAN}")
