from nb_durable.batch.cli import main

main()
