"""Tests of a fitted model against data and physics, and the HTML report that shows them."""
