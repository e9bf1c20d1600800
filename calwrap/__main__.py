from calwrap.cli import main

main()
