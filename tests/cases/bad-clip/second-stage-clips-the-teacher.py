"""The student's loop was copied from the teacher's, and still clips the teacher.

Repair: Clip the student.

severity = "warning"
advises = ['`student\.weight`']
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
teacher, student = nn.Linear(4, 4), nn.Linear(4, 4)
teacher_opt, student_opt = torch.optim.Adam(teacher.parameters()), torch.optim.Adam(student.parameters())
for x in torch.randn(12, 8, 4):
    teacher_opt.zero_grad()
    F.mse_loss(teacher(x), x).backward()
    nn.utils.clip_grad_norm_(teacher.parameters(), 0.1)
    teacher_opt.step()
for x in torch.randn(12, 8, 4):
    student_opt.zero_grad()
    loss = F.mse_loss(student(x), teacher(x).detach())
    loss.backward()
    nn.utils.clip_grad_norm_(teacher.parameters(), 0.1)  #: broken blame
    #+ nn.utils.clip_grad_norm_(student.parameters(), 0.1)
    student_opt.step()
print(f"final {loss.item():.6f}")
