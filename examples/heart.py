# Four hospitals learn to tell heart disease from their own CSV files. docs/tables.md has the commands around this.
import torch

from edge_sdk.export import export_plan
from edge_sdk.features import Table

numbers = ["age", "sex", "trestbps", "chol", "fbs", "thalach", "exang", "oldpeak"]
features = Table(numbers=numbers, categories=["cp", "restecg"], label="disease", statistics="stats.json")
model = torch.nn.Linear(features.width, len(features.classes))
loss, optimizer = torch.nn.functional.cross_entropy, torch.optim.SGD(model.parameters(), lr=0.02)
plan = export_plan(model, name="heart", features=features, loss=loss, optimizer=optimizer, batch_size=16, cohort=4)
plan.save("heart.plan")
