"""Exports a model's dense layers in int8."""
