"""What the notebook sets in libraries, whichever they are: an input of the steps that use them, and part of a replay.

What Python can see is kept as values: `finder.py` reads code to learn which `places.py` it may set, and they are
compared before and after. What Python cannot see is kept as the `calls.py` that set it. `ledger.py` holds both, and
`watch.py` fills it as cells execute.
"""
