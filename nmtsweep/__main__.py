from nmtsweep.cli import main

main()
