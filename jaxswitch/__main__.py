from jaxswitch.cli import main

main()
