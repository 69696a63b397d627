from saltus.command import main

main(prog_name="saltus")
