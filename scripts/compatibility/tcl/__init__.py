"""Runs the TCL tests of a Redis or Valkey source tree. This repository contains none of that code."""
