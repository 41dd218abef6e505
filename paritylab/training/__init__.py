"""Compare two models in training: forward, running statistics, gradients, loss and optimizer.

An adapter joins in with a `training` module that defines `Trainer`, a `TrainingSide`.
"""
