"""`grace_learn`: a fast model, the student, learns a material from a slow calculator, the teacher.

api.py, job.py   the function `learn`, and its checked arguments
loop.py          the rounds: label, fit, explore, check
budget.py        how the time and the labels are shared among the rounds
folder.py        all that is kept on disk, from which a stopped run goes on
cells.py         the cells of the material, and the first structures to label
exploration.py   MD with the student, and the choice among its frames
student.py       the student's size, its fits and its grades
teachers/        gets labels: from a calculator, or from files that the user brings
comparison.py    student against teacher: speed, structure and properties
results.py       writes seed/N, whose report.html is made by report.py
"""
