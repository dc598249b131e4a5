from qcsvm.cli import main

main()
