from memfold.cli import main

main(prog_name="memfold")
