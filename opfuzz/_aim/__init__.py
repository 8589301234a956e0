"""Moves a case's inputs until a step of the reference meets a rare condition, such as a tie.

Aiming only makes inputs. They lie in the spec's domain, and are judged like any others.
"""
