from queued.cli import main

main(prog_name="queued")
