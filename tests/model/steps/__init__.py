"""The steps that a run can take. Each acts on the queue and on the model."""
