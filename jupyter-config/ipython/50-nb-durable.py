# Does nothing until `nb-durable autoload on`. It runs in the user's namespace, so it binds no name.
__import__("nb_durable.kernel.autoload").kernel.autoload.start(get_ipython())  # noqa: F821
