from paritylab.cli import main

main()
