"""The machine that a model is planned for: probed, named from the table, or described by figures."""
