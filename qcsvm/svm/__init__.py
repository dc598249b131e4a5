"""The kernel SVM of Boț, Heinrich and Wanka, from arrays of pixels to the table of errors.

The paper is "Employing different loss functions for the classification of images via supervised
learning" (2011). This is where its formulas are, under its own numbers. Read `protocol` first.

Section 2, the problem and its dual
    (1)           the Tikhonov problem              learner.Svm
    (2)           f = Σ cᵢ k(·, xᵢ)                 predictor.KernelExpansion
                  the sign of f gives the class     qcsvm.core.labels.predicted_classes
                  the Gram matrix K                 kernels.gram.Gram
    (3), (4)      (P_gen) and (D_gen)               certificate.Problem.objectives
    Theorem 1     weak duality                      certificate.relative_gap
    Theorem 2     strong duality, under (QC)        losses.Loss
    Theorem 3     (i) −Pᵢ/C is the loss's slope     solvers.newton
                  (ii) c = P                        certificate.certify
    Remarks 1, 2  the solution is unique            certificate

Section 3, the losses
    (7)           the hinge and its conjugate       losses.Hinge
    (8)           (D_hl)                            solvers.quadratic.solve_qp
                                                    solvers.coordinate.solve_hinge
    (9)           the generalized hinge, and
                  its conjugate                     losses.GeneralizedHinge
                  (P^u_ghl), for u = 2 and 3        solvers.smooth.solve_smooth
                  (D²_ghl)                          solvers.quadratic.solve_qp
                  (D³_ghl), and (D^u_ghl)           solvers.barrier.solve_barrier
    Remark 3      which solver suits which dual     solvers.interior.solve_interior

Section 4, the experiment
    4.2           a photo as a vector of pixels     qcsvm.core.rows.Rows.of_pictures
                  the normalisation                 preprocessing.root_mean_squared_norm
                  the means μᵢ and variances σᵢ²    qcsvm.core.rows.column_moments
                  the scores Sᵢ of Figure 4.2       preprocessing.fisher_scores
                  keeping Sᵢ ≥ 0.1                  preprocessing.Fisher
    4.3           the Gaussian kernel               kernels.formulas.Gaussian
                  cross-validation                  protocol.VectorTrainer
                  the errors of Table 4.1           protocol.errors_in_percent

The notation differs from the paper's in three ways:

- Its loss v(a, y) depends only on the margin m = a·y, so here it is a function ℓ(m).
- The dual variables are the αᵢ = Pᵢyᵢ of sections 3.1 and 3.2. The labels y are called `signs`.
- Each row has a `cost` of its own, which is C times its class weight. In the paper all are C.

The logistic loss, other kernels, class weights and the limits on a model's size are additions.
"""
