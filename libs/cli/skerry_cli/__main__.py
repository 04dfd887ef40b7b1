from skerry_cli.main import main

main()
