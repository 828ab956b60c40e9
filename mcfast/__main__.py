from mcfast.cli import main

main()
