"""The hot loop: steps at a frozen policy and mean field."""
