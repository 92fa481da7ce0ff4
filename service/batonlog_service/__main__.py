from batonlog_service.cli import main

main()
