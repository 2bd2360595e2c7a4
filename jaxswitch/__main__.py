from jaxswitch.cli import run

run()
