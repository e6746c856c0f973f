from onceval.cli import main

main()
