"""`python -m nb_durable` is the command line."""

from nb_durable.batch.cli import main

main()
