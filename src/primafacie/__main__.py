from primafacie.cli.main import main

main()
